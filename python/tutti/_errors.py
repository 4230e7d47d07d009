"""What tutti raises and warns of."""


class Error(RuntimeError):
    """The base of everything tutti raises. Raised as itself, it means that a run or a check failed."""


class InputError(Error, ValueError):
    """An argument or a file breaks a rule. The message names it, its value and the rule."""


class UnavailableError(Error):
    """A back end that was asked for is not built, not installed or has no hardware here."""


class TransportError(Error):
    """Another rank died or disagreed, or the fabric failed."""


class RankTimeoutError(TransportError, TimeoutError):
    """Another rank did not answer before the deadline."""


class TuttiWarning(UserWarning):
    """Something to know, although the work went on."""


class OverflowWarning(TuttiWarning):
    """A finite gradient became infinite on being rounded to fp16."""
