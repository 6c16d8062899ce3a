"""What to tell someone who lacks one of the distribution's extras."""


def needs_extra(what: str, extra: str, lacking: str = "") -> str:
    reason = f"{what} needs the extra [{extra}]" + (f": {lacking}" if lacking else "")
    return f"{reason}. From the project's folder: pip install '.[{extra}]'"
