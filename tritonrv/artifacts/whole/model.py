"""A recording as a function: which of its arrays are inputs, which are outputs, and what they are called."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tritonrv.artifacts.whole.recording import Label, LaunchStep, Member, Recording
from tritonrv.artifacts.whole.replay import ADVICE, CHANGED, Allocation, Allocations, replay
from tritonrv.artifacts.whole.state import ModuleArray, ModuleArrays, starts_afresh
from tritonrv.errors import Error
from tritonrv.machine.files import suggest
from tritonrv.runtime.settings import DEFAULT_TIMEOUT
from tritonrv.text import notify

_Labelled = list[tuple[Allocation, Label]]
_MOST_NAMES_LISTED = 5


@dataclass(frozen=True)
class Model:
    recording: Recording
    allocations: Allocations
    inputs: list[Allocation]
    outputs: list[Allocation]
    names: dict[Allocation, str]  # all different, and fit for C after a prefix
    labels: dict[Allocation, Label]
    state: list[ModuleArray]  # the inputs that were named as a module's tensors, and that change
    lost_state: list[str]  # a warning for each array that changes, but would not last from one call to the next

    @property
    def steps(self) -> list[LaunchStep]:
        return self.recording.steps


def assemble(
    recording: Recording,
    variables: Sequence[Label] = (),
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    members: Sequence[Member] = (),
) -> Model:
    """Replay a recording, and choose and name its inputs and outputs.

    `variables` are the script's variables, and `members` are the tensors of its modules. Names in `inputs` or `outputs`
    replace the usual choice. But if `inputs` names only members, they are added to the usual inputs.
    """
    allocations = replay(recording.steps, max(recording.settings.timeout, DEFAULT_TIMEOUT))
    labelled = _labelled(recording, variables, allocations)
    public = _public(recording, allocations)
    usual_inputs = _usual_inputs(public, labelled)
    usual_outputs = _usual_outputs(public, recording, allocations)

    labels = dict(reversed(labelled))  # an array's first label is the one that counts
    naming_order = [*usual_inputs, *usual_outputs, *allocations.all]
    by_name = _arrays_by_name(labelled, _choose_names(naming_order, labels))
    module_arrays = ModuleArrays(members, allocations)
    named_members = _named_members([*inputs, *outputs], by_name, module_arrays)
    labels |= {each.array: replace(each.label, name=name) for name, each in named_members.items()}
    names = _choose_names(naming_order, labels)

    changing_members = {module_arrays.spelling(each, by_name): each for each in module_arrays.all if each.changes}
    choices = by_name | {name: each.array for name, each in (changing_members | named_members).items()}
    named_inputs = _look_up(inputs, choices, "input")
    chosen_outputs = _look_up(outputs, choices, "output") or usual_outputs
    names_only_members = all(name in named_members for name in inputs)
    chosen_inputs = list(dict.fromkeys([*usual_inputs, *named_inputs])) if names_only_members else named_inputs

    state = _state(inputs, named_members)
    for each in state:
        module_arrays.check_successor(each)
    _refuse_host_work(public, names, exempt=named_inputs)
    _check_outputs(chosen_outputs, names)
    for output in chosen_outputs:
        output.needs_given |= output.has_unwritten_bytes

    accounted_for = {*chosen_inputs, *(each.array for each in module_arrays.all)}
    lost_state = list(module_arrays.warnings(chosen_inputs, by_name))
    lost_state += [
        f"{starts_afresh(names[each])} To keep it between calls, name it and every other input with --input."
        for each in _updated_arguments(recording, allocations)
        if each not in accounted_for
    ]
    return Model(recording, allocations, chosen_inputs, chosen_outputs, names, labels, state, lost_state)


def _labelled(recording: Recording, variables: Sequence[Label], allocations: Allocations) -> _Labelled:
    """Pair each label with its array, if a launch was given that. The script's own variables come first."""
    labels = list(variables)
    for call in recording.calls:
        labels += [*call.arguments, *call.results]
    return [(array, label) for label in labels if (array := allocations.find(label.address))]


def _public(recording: Recording, allocations: Allocations) -> list[Allocation]:
    """Return every array but the temporaries and constants of compiled models."""
    internal = set()
    for call in recording.calls:
        shown = {allocations.find(label.address) for label in (*call.arguments, *call.results)}
        internal |= {each for each in allocations.all if each.steps[0].number in call.steps and each not in shown}
    return [each for each in allocations.all if each not in internal]


def _usual_inputs(public: list[Allocation], labelled: _Labelled) -> list[Allocation]:
    """Return the arrays whose first contents a launch reads, except for weights and accumulators."""
    weights = {array for array, label in labelled if label.is_weight}
    return [each for each in public if each.given_is_read and each not in weights and not _is_accumulator(each)]


def _is_accumulator(array: Allocation) -> bool:
    """Return whether the array starts as zeros, and is stored to."""
    return array.dtype is not None and not array.given.any()


def _usual_outputs(public: list[Allocation], recording: Recording, allocations: Allocations) -> list[Allocation]:
    """Return the arrays with stores that no launch reads, and the models' results that no later launch reads."""
    final_results = set()
    for call in recording.calls:
        for label in call.results:
            array = allocations.find(label.address)
            if array and array.dtype and array.last_read < call.steps.stop:
                final_results.add(array)
    return [each for each in public if each.unread or each in final_results]


def _choose_names(arrays: Iterable[Allocation], labels: dict[Allocation, Label]) -> dict[Allocation, str]:
    """Give each array a name of its own: the script's if it has one, or else that of a kernel's parameter.

    Where two arrays want one name, the later gets a number. Those that the script names choose first.
    """
    script_names = {array: label.name for array, label in labels.items() if label.name}
    names: dict[Allocation, str] = {}
    taken = set()
    for array in sorted(dict.fromkeys(arrays), key=lambda each: each not in script_names):
        stem = re.sub(r"[^A-Za-z0-9_]", "_", script_names.get(array, array.argument.name))
        name, number = stem, 1
        while name in taken:
            number += 1
            name = f"{stem}_{number}"
        names[array] = name
        taken.add(name)
    return names


def _arrays_by_name(labelled: _Labelled, names: dict[Allocation, str]) -> dict[str, Allocation]:
    """Return the names by which the user may ask for an array: any that the script has for it, and the one chosen."""
    from_script = {label.name: array for array, label in reversed(labelled) if label.name}
    return from_script | {name: array for array, name in names.items()}


def _named_members(
    asked: Sequence[str], by_name: dict[str, Allocation], module_arrays: ModuleArrays
) -> dict[str, ModuleArray]:
    """Return the modules' tensors that the user has named. A name in `by_name` never means one."""
    return {name: member for name in asked if name not in by_name and (member := module_arrays.find(name))}


def _look_up(asked: Sequence[str], by_name: dict[str, Allocation], role: str) -> list[Allocation]:
    for name in asked:
        if name not in by_name:
            raise Error(f"the {role} `{name}` is not an array that a launch was given. {suggest(name, by_name)}")
    return list(dict.fromkeys(by_name[name] for name in asked))


def _state(inputs: Sequence[str], named_members: dict[str, ModuleArray]) -> list[ModuleArray]:
    """Return the modules' tensors that are named as inputs and that change, once for each array."""
    members = [named_members[name] for name in inputs if name in named_members]
    return list({each.array: each for each in members if each.changes}.values())


def _check_outputs(outputs: list[Allocation], names: dict[Allocation, str]) -> None:
    """Raise unless there is an output, and each is stored to by a launch and is left alone by the host."""
    if not outputs:
        raise Error("no launch stores anything, so the program would have no output")
    for output in outputs:
        if not output.dtype:
            raise Error(f"`{names[output]}` can't be an output: no launch stores to it")
        changed = output.origins == CHANGED
        if changed.any():
            first_element = int(changed.argmax()) // output.dtype.size
            raise output.refuse_change(output.steps[-1], names[output], first_element)


def _updated_arguments(recording: Recording, allocations: Allocations) -> list[Allocation]:
    """Return the arrays that a compiled model was given and wrote to, if some of their first contents still count."""
    given = dict.fromkeys(allocations.find(label.address) for call in recording.calls for label in call.arguments)
    return [each for each in given if each and each.dtype and (each.given_is_read or each.has_unwritten_bytes)]


def _refuse_host_work(arrays: list[Allocation], names: dict[Allocation, str], exempt: list[Allocation]) -> None:
    """Raise if the host seems to have computed one launch's input from an earlier launch's result.

    We can't see what the host made a new array from. But if no launch reads an earlier result, that result was surely
    the source. If every result is read, the new array only gets a warning.
    """
    unread_results = [(step, array) for array in arrays for step in (array.lost, *array.unread[:1]) if step]
    doubtful = []
    for array in arrays:
        reader = array.late_read
        if not reader or array in exempt or _is_filled(array):
            continue
        if earlier := [(step, result) for step, result in unread_results if step.number < reader.number]:
            step, result = max(earlier, key=lambda pair: pair[0].number)
            what = (
                f"the host changed data between launches: it made `{names[array]}` for launch {reader.number} "
                f"({reader.job.kernel.name}), and no launch reads `{names[result]}`, the result of {step}"
            )
            raise Error(reader.loc.explain(what, f"{ADVICE} If it owes nothing to that result, name it with --input."))
        doubtful.append(f"`{names[array]}`")
    if doubtful:
        listed = ", ".join(doubtful[:_MOST_NAMES_LISTED])
        if len(doubtful) > _MOST_NAMES_LISTED:
            listed += ", ..."
        notify(f"the host made {listed} after the first launch. That work is left out.")


def _is_filled(allocation: Allocation) -> bool:
    """Return whether the array starts as zeros, or as several elements that all have one value."""
    size, given = allocation.argument.dtype.size, allocation.given
    if not given.any():
        return True
    return len(given) > size and bool((given[size:] == given[:-size]).all())
