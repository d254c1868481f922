"""The roles of users. Each role may do all that the roles before it may."""

import enum


class UserRole(enum.IntEnum):
    ANYONE = 0  # This is the role of a client that has not logged in.
    READ = 1
    WRITE = 2
    ADMIN = 3

    @property
    def label(self) -> str:
        return self.name.lower()


USER_ROLES = {role.label: role for role in UserRole if role is not UserRole.ANYONE}
