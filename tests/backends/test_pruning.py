"""What is left of a program when the caller reads only some of its variables."""

from wireloom.backends.lowering import all_statements, lower, written_by
from wireloom.backends.pruning import pruned
from wireloom.ir.program import Variable, body, loop, when


def test_only_what_a_result_depends_on_stays():
    result, turns, gate, later, counter, report = variables = [Variable() for _ in range(6)]
    with body() as statements:
        with loop(lambda: turns.get() < 3):
            turns.set(turns.get() + 1)
            counter.set(counter.get() + 1)
            with when(gate.get() > 0):
                result.set(later.get())
        with when(counter.get() > 0):
            report.set(result.get())
        # These two reach the result only in the next call.
        gate.set(1.0)
        later.set(2.0)
    kept = {variable for each in all_statements(pruned(lower(statements), [result])) for variable in written_by(each)}
    assert kept == set(variables) - {counter, report}
