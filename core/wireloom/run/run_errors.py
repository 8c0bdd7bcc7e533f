"""The errors of a run that has begun."""

from wireloom.errors import SimulationError, with_full_stop


def failure(block: str | None, when: float, replica: int | None, cause: str | BaseException) -> SimulationError:
    """Return the error of a block, or else of a process, from a text or from the exception that it raised."""
    who = "A process" if block is None else f"Block {block!r}"
    where = "" if replica is None else f" in replica {replica}"
    what = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
    error = SimulationError(f"{who} failed at t = {when:.12g}{where}: {with_full_stop(what)}", block, when, replica)
    error.__cause__ = None if isinstance(cause, str) else cause
    return error
