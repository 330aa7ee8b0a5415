"""Which of a job's GPUs each task of a step sees."""

from collections.abc import Callable, Mapping, Sequence

from obit.formats.batch.values import positive
from obit.formats.slurm.resources import gpu_count, gres_gpus, per_task
from obit.model.errors import BadInput
from obit.model.units import parse_count
from obit.queue.dispatch.gpu_variables import CUDA, NAMES, ROCR


def task_variables(
    given: Mapping[str, str],
    env: Mapping[str, str],
    job_gpus: int,
    tasks: int,
    reserve: Callable[[int, int], Sequence[int]],
) -> list[dict[str, str]]:
    """Each task's variables. They are empty if the step says nothing of GPUs.

    `reserve` waits for so many of so many cards, and returns their places. A step that wants more
    than its job has, as after `trim`, takes them in turn.
    """
    visible = env.get(CUDA, ",".join(map(str, range(job_gpus))))
    cards = [card for card in visible.split(",") if card] if job_gpus else []
    each = given.get("gpus-per-task") or per_task(given.get("tres-per-task", "")).get("gpus")
    total = _total(given)
    if total is None:
        each = each or env.get("SLURM_GPUS_PER_TASK")
    count = gpu_count(each) if each else 0
    wanted = count * tasks if total is None and count else total
    if wanted is not None and wanted < len(cards):
        cards = [cards[at] for at in sorted(reserve(wanted, len(cards)))]
    binding = given.get("gpu-bind") or env.get("SLURM_GPU_BIND") or f"per_task:{count}"
    if sharing := given.get("ntasks-per-gpu") or env.get("SLURM_NTASKS_PER_GPU"):
        binding = given.get("gpu-bind", f"single:{sharing}")
    places = [_bound(binding, task) for task in range(tasks)]
    if not job_gpus or (wanted is None and not any(places)):
        return [{}] * tasks
    names = [CUDA, *(name for name in NAMES if name in env and name != ROCR)]
    seen = ([cards[at % len(cards)] for at in own] if own and cards else cards for own in places)
    return [dict.fromkeys(names, ",".join(dict.fromkeys(own))) for own in seen]


def _total(given: Mapping[str, str]) -> int | None:
    nodes = positive(given.get("nodes", "1").partition("-")[0])
    if "gpus" in given:
        return gpu_count(given["gpus"])
    if "gpus-per-node" in given:
        return nodes * gpu_count(given["gpus-per-node"])
    if given.get("gres", "").lower() == "none":
        return 0
    on_each, _ = gres_gpus(given.get("gres", ""))
    return on_each and nodes * on_each


def _bound(binding: str, task: int) -> Sequence[int]:
    """The places of a task's cards among the step's, by --gpu-bind. Empty is all of them."""
    kind, _, value = binding.removeprefix("verbose").lstrip(",").partition(":")
    if kind in ("", "none", "closest"):
        return ()
    if kind == "per_task":
        return range(task * (count := min(parse_count(value), 1024)), (task + 1) * count)
    if kind == "single":
        return (task // positive(value),)
    if kind not in ("map_gpu", "mask_gpu"):
        raise BadInput(f"Invalid --gpu-bind argument: {binding}")
    try:
        entries = [
            int(number, 16 if kind == "mask_gpu" or number[:2] == "0x" else 10)
            for number, _, times in (entry.partition("*") for entry in value.split(","))
            for _ in range(min(positive(times or "1"), task + 1))
        ]
    except ValueError:  # one is no number
        raise BadInput(f"Invalid --gpu-bind argument: {binding}") from None
    own = entries[task % len(entries)]
    return (own,) if kind == "map_gpu" else [at for at in range(64) if own >> at & 1]
