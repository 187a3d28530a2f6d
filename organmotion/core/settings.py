"""Settings classes. Each owns its defaults, ranges, units and help, from which commands and panels are derived."""

from collections.abc import Collection, Iterable, Mapping
from configparser import ConfigParser
from dataclasses import dataclass, field, fields, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, Self, TypeVar, get_args, get_origin, get_type_hints

from organmotion.core.checks import check_choice, check_count, check_range
from organmotion.core.errors import SettingError

T = TypeVar("T")

_UNITS = {"_per_mm": "/mm", "_per_s": "/s"}  # first, since these also end as lengths and times do
_UNITS |= {"_mm_s": "mm/s", "_mm": "mm", "_s": "s", "_ms": "ms", "_gy": "Gy", "_percent": "%", "_deg": "°"}
_EXAMPLES = {bool: "true or false", int: "a whole number", float: "a number such as 2.5", str: "text"}


def setting(default: T, help: str, limits: tuple[float, float] | None = None, choices: Collection[str] = ()) -> T:
    """A field that users set. The default may lie outside the `limits`, as None or 0 does to mean automatic."""
    return field(default=default, metadata={"help": help, "limits": limits, "choices": choices})


class Setting(NamedTuple):
    """One field of a settings class. `type` is that of its value, or of each value if it `is_list`."""

    name: str
    type: Any
    is_list: bool
    default: Any
    help: str
    limits: tuple[Any, Any] | None
    choices: Collection[str]

    @property
    def unit(self) -> str:
        return next((unit for ending, unit in _UNITS.items() if self.name.endswith(ending)), "")

    def checked(self, value: Any) -> Any:
        """`value` as the setting's type. It may be text that a user typed."""
        if value is None and self.default is None:
            return None
        if self.is_list and isinstance(value, Iterable) and not isinstance(value, str):
            return tuple(map(self._checked_one, value))
        one = self._checked_one(value)
        return (one,) if self.is_list and not isinstance(self.default, self.type) else one

    def _checked_one(self, given: Any) -> Any:
        value: Any = given.item() if hasattr(given, "dtype") and given.size == 1 else given
        try:
            if self.type is bool:
                value = ConfigParser.BOOLEAN_STATES[str(value).lower()]
            elif type(value) in (str, int):
                value = self.type(value)
            if not isinstance(value, self.type):
                raise ValueError
        except (KeyError, ValueError, OverflowError):
            raise SettingError(f"`{self.name}` must be {_EXAMPLES[self.type]}, not {given!r}.") from None
        if self.choices:
            check_choice(f"`{self.name}`", value, self.choices)
        if self.limits and value != self.default:
            (check_count if self.type is int else check_range)(f"`{self.name}`", value, *self.limits)
        return value


@dataclass(frozen=True)
class Settings:
    """The base of every settings class. Each `setting` field is converted and checked when the settings are made."""

    def __post_init__(self) -> None:
        for name, one in self.described().items():
            object.__setattr__(self, name, one.checked(getattr(self, name)))

    @classmethod
    @cache
    def described(cls) -> dict[str, Setting]:
        """The fields that users set, by name."""
        hints, found = get_type_hints(cls), {}
        for one in (one for one in fields(cls) if one.metadata):
            hint = hints[one.name]
            union = get_args(hint) if isinstance(hint, UnionType) else [hint]
            options = [own for own in union if own is not NoneType]
            kind = get_args(options[0])[0] if get_origin(options[0]) else options[0]
            found[one.name] = Setting(one.name, kind, any(map(get_origin, options)), one.default, **one.metadata)
        return found

    @classmethod
    def of(cls, settings: Self | Mapping[str, Any] | None = None, /, **keywords: Any) -> Self:
        """What a job's `settings` argument and its other keywords say together. A keyword that is None is not given."""
        given = {name: value for name, value in keywords.items() if value is not None}
        if isinstance(settings, cls):
            return settings.changed(given)
        if not isinstance(settings, Mapping | None):
            raise SettingError(f"`settings` must be a {cls.__name__} or a dict, not a {type(settings).__name__}.")
        return cls().changed({**given, **(settings or {})})

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with the named settings changed."""
        for name in changes.keys() - {one.name for one in fields(self)}:
            check_choice("setting", name, self.described())
        return replace(self, **changes)
