"""The roles of users. Each role may do all that the roles before it may."""

from typing import Literal, get_args

UserRole = Literal["restricted", "read", "write", "admin"]
USER_ROLES: tuple[UserRole, ...] = get_args(UserRole)
