"""A recording as a function: which of its arrays are inputs, which are outputs, and what they are called."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tritonrv.artifacts.whole.recording import Label, Member, Recording, Step
from tritonrv.artifacts.whole.replay import ADVICE, CHANGED, Allocation, Allocations, replay
from tritonrv.artifacts.whole.state import ModuleArray, ModuleArrays, starts_afresh
from tritonrv.errors import Error
from tritonrv.machine.files import suggest
from tritonrv.runtime.settings import DEFAULT_TIMEOUT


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
    def steps(self) -> list[Step]:
        return self.recording.steps


def assemble(
    recording: Recording,
    variables: Sequence[Label] = (),
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    members: Sequence[Member] = (),
) -> Model:
    """`variables` are the script's, and `members` its modules' tensors.

    Names in `inputs` or `outputs` take the place of the usual choice, but members alone add to the inputs.
    """
    allocations = replay(recording.steps, max(recording.settings.timeout, DEFAULT_TIMEOUT))
    everything = [*variables, *(label for call in recording.calls for label in (*call.arguments, *call.results))]
    known = [(found, label) for label in everything if (found := allocations.find(label.address))]
    labels = dict(reversed(known))
    weights = {allocation for allocation, label in known if label.is_weight}
    internal = _internal(recording, allocations)
    public = [allocation for allocation in allocations.all if allocation not in internal]

    usual_inputs = [each for each in public if each.given_is_read and each not in weights and not _starts_empty(each)]
    returned = {
        found
        for call in recording.calls
        for label in call.results
        if (found := allocations.find(label.address)) and found.dtype and found.last_read < call.steps.stop
    }
    usual_outputs = [each for each in public if each.unread or each in returned]
    names = _name([*usual_inputs, *usual_outputs, *allocations.all], labels)
    by_name = {label.name: found for found, label in reversed(known) if label.name} | {n: a for a, n in names.items()}

    held = ModuleArrays(members, allocations)
    asked = {name: member for name in (*inputs, *outputs) if name not in by_name and (member := held.find(name))}
    changing = {held.spelling(each, by_name): each for each in held.all if each.changes}
    choices = by_name | {name: each.array for name, each in (changing | asked).items()}
    named_inputs, named_outputs = _pick(inputs, choices, "input"), _pick(outputs, choices, "output")
    only_members = set(inputs) <= set(asked)
    chosen_inputs = list(dict.fromkeys([*usual_inputs, *named_inputs])) if only_members else named_inputs
    chosen_outputs = named_outputs or usual_outputs
    if asked:
        labels |= {each.array: replace(each.label, name=name) for name, each in asked.items()}
        names = _name([*usual_inputs, *usual_outputs, *allocations.all], labels)
    state = list({each.array: each for name in inputs if (each := asked.get(name)) and each.changes}.values())
    for each in state:
        held.check_successor(each)

    _refuse_host_work(public, names, exempt=named_inputs)
    if not chosen_outputs:
        raise Error("no launch stores anything, so the program would have no output")
    for output in chosen_outputs:
        if not output.dtype:
            raise Error(f"`{names[output]}` can't be an output: no launch stores to it")
        if (changed := output.origins == CHANGED).any():
            raise output.refuse_change(output.steps[-1], names[output], int(changed.argmax()) // output.dtype.size)
        output.needs_given |= bool(output.origins.any())
    lost_state = list(held.warnings(chosen_inputs, by_name))
    accounted_for = {*chosen_inputs, *(each.array for each in held.all)}
    lost_state += [
        f"{starts_afresh(names[each])} To keep it between calls, name it and every other input with --input."
        for each in _updated_arguments(recording, allocations)
        if each not in accounted_for
    ]
    return Model(recording, allocations, chosen_inputs, chosen_outputs, names, labels, state, lost_state)


def _updated_arguments(recording: Recording, allocations: Allocations) -> list[Allocation]:
    """The arrays that a compiled model was given and wrote to, where some of their first contents still count."""
    given = dict.fromkeys(allocations.find(label.address) for call in recording.calls for label in call.arguments)
    return [each for each in given if each and each.dtype and (each.given_is_read or each.origins.any())]


def _internal(recording: Recording, allocations: Allocations) -> set[Allocation]:
    """The temporaries and constants of compiled models."""
    internal = set()
    for call in recording.calls:
        shown = {allocations.find(label.address) for label in (*call.arguments, *call.results)}
        internal |= {each for each in allocations.all if each.steps[0].number in call.steps and each not in shown}
    return internal


def _starts_empty(allocation: Allocation) -> bool:
    """An accumulator."""
    return allocation.dtype is not None and not allocation.given.any()


def _name(allocations: Iterable[Allocation], labels: dict[Allocation, Label]) -> dict[Allocation, str]:
    """The script's own name if it has one, or else that of a kernel's parameter."""
    names: dict[Allocation, str] = {}
    taken = set()
    for allocation in sorted(dict.fromkeys(allocations), key=lambda each: not (each in labels and labels[each].name)):
        wish = (labels[allocation].name if allocation in labels else None) or allocation.argument.name
        name = stem = re.sub(r"[^A-Za-z0-9_]", "_", wish)
        number = 1
        while name in taken:
            name = f"{stem}_{(number := number + 1)}"
        names[allocation] = name
        taken.add(name)
    return names


def _pick(asked: Sequence[str], by_name: dict[str, Allocation], role: str) -> list[Allocation]:
    for name in asked:
        if name not in by_name:
            raise Error(f"the {role} `{name}` is not an array that a launch was given. {suggest(name, by_name)}")
    return list(dict.fromkeys(by_name[name] for name in asked))


def _refuse_host_work(arrays: list[Allocation], names: dict[Allocation, str], exempt: list[Allocation]) -> None:
    """We can't see what the host made a new array from. But if a result had gone nowhere else, it was surely that."""
    stranded = [(step, each) for each in arrays for step in (each.lost, *each.unread[:1]) if step]
    doubtful = []
    for array in arrays:
        if not (reader := array.late_read) or array in exempt or _is_filled(array):
            continue
        if earlier := [(step, each) for step, each in stranded if step.number < reader.number]:
            step, result = max(earlier, key=lambda pair: pair[0].number)
            what = (
                f"the host changed data between launches: it made `{names[array]}` for launch {reader.number} "
                f"({reader.job.kernel.name}), and no launch reads `{names[result]}`, the result of {step}"
            )
            raise Error(reader.loc.explain(what, f"{ADVICE} If it owes nothing to that result, name it with --input."))
        doubtful.append(f"`{names[array]}`")
    if doubtful:
        listed = ", ".join(doubtful[:5]) + ", ..." * (len(doubtful) > 5)
        print(f"tritonrv: the host made {listed} after the first launch. That work is left out.", file=sys.stderr)


def _is_filled(allocation: Allocation) -> bool:
    """With zeros, or with several of one value."""
    size, given = allocation.argument.dtype.size, allocation.given
    return not given.any() or (len(given) > size and bool((given[size:] == given[:-size]).all()))
