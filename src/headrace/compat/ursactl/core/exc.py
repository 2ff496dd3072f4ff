"""The exceptions. Each is a `HeadraceError` too."""

from headrace.plan.diagnostics import HeadraceError


class UrsaCtlError(HeadraceError):
    """A run failed, or something was asked for that the project lacks."""


class UrsaNotAuthorized(UrsaCtlError):
    """Never raised, as there is no server."""


class UrsaProjectNotDefined(UrsaCtlError):
    """No project folder was found."""


class UrsaBadProjectName(UrsaCtlError):
    """The project that was named is no project folder."""
