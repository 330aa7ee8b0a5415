import pytest

from obit.linux import cgroup

from harness import until


@pytest.fixture
def make_cgroup():
    """Makes cgroups beneath the test's own, or skips the test where that cannot be done."""
    made = []

    def make(memory=None, needs_memory=True):
        group = cgroup.create("test", memory=memory, needs_memory=needs_memory, own_pids=[])
        if group is None:
            pytest.skip("no such cgroup is delegated here")
        made.append(group)
        return group

    yield make
    for group in made:
        group.kill()
        until(lambda group=group: not group.pids(), "the cgroup to empty")
        group.remove()
