"""The three forms of retention, on one thread."""

from collections.abc import Iterator

from . import contenders
from .contenders import FORMS, Problem
from .operators import DECODES, PREFILLS, race


def lines() -> Iterator[str]:
    yield f"| Tokens/s | {' | '.join(form.capitalize() for form in FORMS)} |"
    yield "|---" * (1 + len(FORMS)) + "|"
    for shape, _, _ in PREFILLS + DECODES:
        problem = Problem(shape)
        field = {form: contenders.retain(problem, form=form) for form in FORMS}
        speeds, _ = race(problem, field, rounds=2)
        work = "Prefill" if shape.tokens > 1 else f"Decoding {shape.describe_streams()}"
        yield f"| {work}, {shape} | {' | '.join(f'{speeds[form]:,.0f}' for form in FORMS)} |"
