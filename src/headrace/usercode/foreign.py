"""Objects of Headrace's own that a script is given."""

from headrace.plan.declarations import Function


class Foreign:
    """It belongs to one check in one process, so a function that uses it is never sent to a worker.

    The translator may call its `get` while checking. It turns its `call` into a call of `function()`.
    """

    def function(self) -> Function:
        raise NotImplementedError
