"""What clients are told of each GPU."""

from __future__ import annotations

from obit.model.text import storable
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.replies import Gpu, GpuHolder


def gpu_states(dispatcher: Dispatcher) -> tuple[Gpu, ...]:
    """As of the last look. While nvidia-smi fails, no use is given, since that would be stale."""
    gpus, states = dispatcher.settings.gpus, []
    holders = [task for task in dispatcher.holders if task.gpus]
    for number in dispatcher.settings.devices:
        state = Gpu(
            number=number,
            jobs=tuple(
                GpuHolder(id=task.id, idle=gpus.idle(task, number))
                for task in holders
                if number in task.gpus
            ),
            users=tuple(storable(user) for gpu, user in gpus.users if gpu == number),
        ).in_full()
        if device := gpus.seen and gpus.seen.devices.get(number):
            state = state.replace(name=device.name, uuid=device.uuid, memory=device.memory)
            if not gpus.problem:
                state = state.replace(used=device.used, busy=device.busy)
        states.append(state)
    return tuple(states)
