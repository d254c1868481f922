"""What a job tells its user."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Report:
    remark: Callable[[str], None]
    read: int = 0
    written: int = 0
    rejected: int = 0
