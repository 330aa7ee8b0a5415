"""The pure scheduler, alone and in a simulation of a whole queue."""

from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from obit.decide.schedule import WHOLE, Holder, Line, Machine, Need, Room, Shape, plan

CAPACITY = Room(4 * WHOLE, 100, (WHOLE, WHOLE))


def shape(cpus=1, memory=0, gpus=0, **more):
    return Shape(Need(int(cpus * WHOLE), memory, int(gpus * WHOLE)), **more)


def rank(number, priority=0):
    return (-priority, number, -1)


def running(number, its_shape, devices=(), since=0, priority=0, leaving=False):
    return Holder(rank(number, priority), its_shape, devices, since, leaving)


def decide(waiting, holders=(), now=0, **machine):
    line = Line()
    for key, its_shape in waiting.items():
        line.add(key if isinstance(key, tuple) else rank(key), its_shape)
    return plan(Machine(CAPACITY, **machine), holders, line, now)


def started(decided):
    return [holder.rank[1] for holder in decided.start]


def test_priority_comes_before_the_order_of_submission():
    assert started(decide({1: shape(2), 2: shape(2), rank(3, 5): shape(2)})) == [3, 1]


def test_fractions_of_cpus_add_up_exactly():
    assert len(decide({n: shape(0.1) for n in range(1, 50)}).start) == 40


def test_shares_of_a_gpu_are_packed_so_that_a_whole_one_stays_free():
    decided = decide({1: shape(gpus=0.5), 2: shape(gpus=0.5), 3: shape(gpus=1), 4: shape(gpus=0.1)})
    assert [holder.devices for holder in decided.start] == [(0,), (0,), (1,)]
    assert decided.obstacle(shape(gpus=0.1)).kind == "gpus"


def test_a_gpu_in_outside_use_is_passed_over_and_blocks_no_other_job():
    decided = decide({1: shape(4, gpus=2), 2: shape(gpus=1), 3: shape(3)}, taken_gpus=[0])
    assert [(h.rank[1], h.devices) for h in decided.start] == [(2, (1,)), (3, ())]


def test_backfill_takes_only_what_will_be_over_in_time():
    waiting = {2: shape(4), 3: shape(span=101), 4: shape(), 5: shape(span=99)}
    decided = decide(waiting, [running(1, shape(span=100))])
    assert started(decided) == [5]
    assert decided.obstacle(shape()) == ("reserved", rank(2))


def test_backfill_takes_what_the_reservation_does_not_need():
    waiting = {2: shape(gpus=2), 3: shape(), 4: shape(gpus=0.5)}
    assert started(decide(waiting, [running(1, shape(gpus=1), (0,))])) == [3]


def test_a_gate_limits_its_own_tasks_alone():
    gated = shape(gates=("array:1",))
    waiting = {(0, 1, 0): gated, (0, 1, 1): gated, 2: shape()}
    assert started(decide(waiting, gates={"array:1": 1})) == [1, 2]


def test_only_as_many_are_preempted_as_are_needed_and_the_newest_go_first():
    spare = shape(preemptible=True)
    decided = decide({9: shape(2)}, [running(n, spare, since=n) for n in (1, 2, 3, 4)])
    assert (sorted(decided.preempt), decided.start) == ([rank(3), rank(4)], [])


def test_a_preemptible_task_gives_up_its_queues_slot_too():
    spare, firm = shape(preemptible=True, gates=("q",)), shape(gates=("q",))
    holders = [running(1, spare), running(2, spare, since=1), running(3, shape(preemptible=True))]
    decided = decide({4: spare, 5: firm}, holders, gates={"q": 2})
    assert (decided.preempt, decided.start) == ([rank(2)], [])
    assert decide({5: firm}, holders, gates={"q": 0}).preempt == []


def test_room_that_is_being_given_up_is_not_asked_for_twice_nor_given_to_another():
    spare = shape(2, preemptible=True)
    decided = decide(
        {8: shape(1, preemptible=True), 9: shape(4)}, [running(1, spare, leaving=True)]
    )
    assert (decided.preempt, decided.start) == ([], [])


def test_nothing_is_preempted_for_a_job_that_would_still_not_fit():
    holders = [running(1, shape(1)), running(2, shape(3, preemptible=True))]
    assert decide({3: shape(4)}, holders).preempt == []


def test_a_shortage_of_memory_preempts_one_at_a_time_and_starts_no_more():
    spare = shape(preemptible=True)
    holders = [running(1, spare, priority=-1), running(2, spare)]
    decided = decide({3: spare, 4: shape()}, holders, short_of_memory=True)
    assert (decided.preempt, started(decided)) == ([rank(1, -1)], [4])
    holders[0] = holders[0]._replace(leaving=True)
    assert decide({}, holders, short_of_memory=True).preempt == []


shapes = st.builds(
    shape,
    cpus=st.sampled_from([0.5, 1, 2, 4]),
    memory=st.sampled_from([0, 30, 100]),
    gpus=st.sampled_from([0, 0, 0.5, 1, 2]),
    span=st.sampled_from([inf, 5, 9, 20]),
    preemptible=st.sampled_from([False, False, True]),
    gates=st.sampled_from([(), ("two",)]),
)


def simulate(arrivals, until=2000):
    """Each task is (arrival, shape, duration). Returns when each last started."""
    line, holders, starts = Line(), {}, {}
    ends, last_arrival = {}, max(at for at, _, _ in arrivals)
    for now in range(until):
        for key in [key for key in holders if ends[key] <= now]:
            if (holder := holders.pop(key)).leaving:
                line.add(key, holder.shape)
        for number, (at, its_shape, _) in enumerate(arrivals):
            if at == now:
                line.add(rank(number), its_shape)
        decided = plan(Machine(CAPACITY, {"two": 2}), holders.values(), line, now)
        for key in decided.preempt:
            assert holders[key].shape.preemptible and not holders[key].leaving
            holders[key], ends[key] = holders[key]._replace(leaving=True), now + 2
        for holder in decided.start:
            assert holder.rank not in holders
            holders[holder.rank], starts[holder.rank[1]] = holder, now
            ends[holder.rank] = now + arrivals[holder.rank[1]][2]
        free = CAPACITY
        for holder in holders.values():
            assert len(holder.devices) == -(-holder.shape.need.gpus // WHOLE)
            free = free.less(holder.shape.need, holder.devices)
        assert min(free.cpus, free.memory, *free.gpus) >= 0
        assert sum(bool(holder.shape.gates) for holder in holders.values()) <= 2
        assert holders or not len(line), "the machine is idle while tasks wait"
        if not holders and now >= last_arrival:
            break
    return starts


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 15), shapes, st.integers(1, 5)), min_size=1, max_size=25))
def test_nothing_is_oversold_and_every_task_runs(arrivals):
    assert len(simulate(arrivals)) == len(arrivals)


@settings(max_examples=60)
@given(shapes, st.lists(st.tuples(shapes, st.integers(1, 5)), min_size=1, max_size=6))
def test_an_endless_stream_of_later_tasks_never_starves_a_large_one(large, kinds):
    large = large._replace(preemptible=False, gates=())
    before = [(0, shape(1, 30, 0.5, span=9), 5), (0, shape(1), 3)]
    stream = [(at, *kinds[at % len(kinds)]) for at in range(1, 60)]
    longest_wait = 9 + 2  # the limit of those ahead of it, and the stop of a preempted task
    assert simulate([*before, (0, large, 1), *stream], until=40)[2] <= longest_wait


def test_counted_resources_are_kept_for_the_first_that_waits_for_them():
    def licensed(count):
        return Shape(Need(1, counted=(("licences", count),)))

    line = Line()
    for number, its_shape in {2: licensed(2), 3: licensed(1), 4: shape()}.items():
        line.add(rank(number), its_shape)
    machine = Machine(CAPACITY._replace(counted={"licences": 2}))
    decided = plan(machine, [running(1, licensed(1))], line, 0)
    assert started(decided) == [4]
    assert decided.obstacle(licensed(2)) == ("counted", "licences")
    assert decided.obstacle(licensed(1)) == ("reserved", rank(2))


def test_an_entry_of_several_tasks_is_divided_as_they_start():
    def divide(first):
        left = line.count(shape())
        line.add(first, shape())
        line.add((0, 1, first[2] + 1), shape(), left - 1)

    line = Line(divide)
    line.add((0, 1, 0), shape(), 1000)
    line.add(rank(2), shape(2))
    assert (len(line), line.place(rank(2))) == (1001, 1001)
    decided = plan(Machine(Room(2 * WHOLE, 0)), [], line, 0)
    assert [holder.rank for holder in decided.start] == [(0, 1, 0), (0, 1, 1)]
    assert line.head(5) == [((0, 1, 2), shape()), (rank(2), shape(2))]
    assert (len(line), line.count(shape()), line.place(rank(2))) == (999, 998, 999)
    line.discard((0, 1, 2))
    assert len(line) == 1
