def widen(op, run):
    return run


def restrict(op, run):
    return run
