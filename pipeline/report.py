from tarloom.plan import Outcome


def render_report(outcome: Outcome) -> bytes:
    return b""
