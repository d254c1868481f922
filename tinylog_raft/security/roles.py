"""What a user may do. Each role includes those before it."""

import enum


class UserRole(enum.IntEnum):
    ANYONE = 0  # Whoever has not logged in.
    READ = 1
    WRITE = 2
    ADMIN = 3

    @property
    def label(self) -> str:
        return self.name.lower()


USER_ROLES = {role.label: role for role in UserRole if role is not UserRole.ANYONE}
