"""Faults in what the user supplied, as opposed to faults in this program."""


class InputError(ValueError):
    """A setting or file cannot be used. The message names the cause and the remedy."""


class UnusablePhotograph(InputError):
    """One photograph, or one of its masks, cannot be used. The job records the reason and goes on."""
