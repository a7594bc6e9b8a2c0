"""Applies `when`, by which a parameter exists only for some values of another.

A space expresses that as a choice between whole configs: one for each value of the deciding
parameter, with only the parameters that exist then. Every other parameter is in several of those
configs. It gets one name in all of them, which makes it one dimension to a searcher.
"""

from collections.abc import Iterator, Mapping

from ...space.distributions import Distribution
from .yaml_reader import Entry, nearest

_MOST_COMBINATIONS = 1_000

_Group = Mapping[str, object]
_Condition = dict[str, list[object]]
"""For each deciding parameter, by its dotted name, the values for which the condition holds."""


def with_conditions(space: _Group, parameters: Entry) -> object:
    """Return the space with the `when` of each parameter applied. `parameters` is its source."""
    found = {name: (entry, value) for name, entry, value in _walk(parameters, space, "")}
    if not any("when" in entry for entry, _ in found.values()):
        return space
    return _Conditions(found, parameters).space(space, {})


def _walk(parameters: Entry, space: _Group, prefix: str) -> Iterator[tuple[str, Entry, object]]:
    for name, value in space.items():
        yield prefix + name, (entry := parameters[name]), value
        if "parameters" in entry and isinstance(value, dict):
            yield from _walk(entry["parameters"], value, f"{prefix}{name}.")


class _Conditions:
    """The checked conditions of one file, by the dotted name of the parameter that has each."""

    def __init__(self, found: dict[str, tuple[Entry, object]], parameters: Entry) -> None:
        self._found = found
        self._parameters = parameters
        self._conditions: dict[str, _Condition] = {}
        self._combinations = 0
        for name, (entry, _) in found.items():
            own = self._checked(name, entry["when"]) if "when" in entry else {}
            # A parameter in a group exists only when the group does.
            group = name[: -len(entry.path[-1]) - 1]
            self._conditions[name] = {**self._conditions.get(group, {}), **own}
        for name in found:
            self._refuse_cycles([name])

    def space(self, root: _Group, decided: dict[str, object]) -> object:
        """Return the space for these values of some of the deciding parameters."""
        deciding = dict.fromkeys(name for each in self._conditions.values() for name in each)
        name = next((n for n in deciding if n not in decided and self._exists(n, decided)), None)
        if name is None:
            self._combinations += 1
            if self._combinations > _MOST_COMBINATIONS:
                raise self._parameters.error(
                    f"the parameters that `when` names have over {_MOST_COMBINATIONS:,} "
                    "combinations; split the sweep"
                )
            return self._group(root, "", decided)
        given = self._found[name][1]
        options = [self.space(root, {**decided, name: value}) for value in self._values(name)]
        if not isinstance(given, Distribution):
            return options[0]
        return Distribution(given.kind, options, *given.arguments[1:], name=name)

    def _group(self, group: _Group, prefix: str, decided: dict[str, object]) -> dict[str, object]:
        built: dict[str, object] = {}
        for key, value in group.items():
            if not self._exists(name := prefix + key, decided):
                continue
            if name in decided:
                value = decided[name]
            elif isinstance(value, Distribution):
                value = Distribution(value.kind, *value.arguments, name=name)
            elif isinstance(value, dict) and "parameters" in self._found[name][0]:
                value = self._group(value, f"{name}.", decided)
            built[key] = value
        return built

    def _exists(self, name: str, decided: dict[str, object]) -> bool:
        condition = self._conditions[name].items()
        return all(other in decided and decided[other] in values for other, values in condition)

    def _values(self, name: str) -> list[object]:
        """Return the values that a parameter lists. There are none if it is drawn from a range."""
        entry, given = self._found[name]
        if isinstance(given, Distribution):
            return given.arguments[0] if given.kind in ("choice", "grid_search") else []
        return [] if "parameters" in entry else [given]

    def _checked(self, name: str, when: Entry) -> _Condition:
        if not (isinstance(when.value, dict) and when.value):
            raise when.error("write it as `when: {optimizer: sgd}`, or with a list of values")
        condition = {}
        for key, given in when.value.items():
            sibling = f"{name.rpartition('.')[0]}.{key}"
            if (other := sibling if sibling in self._found else key) not in self._found:
                raise when[key].error(f"there is no such parameter; {nearest(key, self._found)}")
            if not (values := self._values(other)):
                raise when[key].error("`when` can name only a parameter that lists its `values`")
            wanted = given if isinstance(given, list) and given not in values else [given]
            for value in wanted or [[]]:
                if value not in values:
                    raise when[key].error(f"{key} is never {value!r}; it is one of {values!r:.200}")
            condition[other] = wanted
        return condition

    def _refuse_cycles(self, chain: list[str]) -> None:
        for other in self._conditions[chain[-1]]:
            if other in chain:
                circle = " -> ".join([*chain, other])
                raise self._found[chain[0]][0].error(f"`when` goes in a circle: {circle}")
            self._refuse_cycles([*chain, other])
