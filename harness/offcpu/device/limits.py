def assert_on_device(op, run):
    return run


def restrict(op, run):
    return run
