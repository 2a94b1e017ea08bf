"""Number formatting for reports and terminal output."""


def format_percentage(fraction: float) -> str:
    """Format `fraction` without rounding it to 0% or 100%. Exactly 0 gives an empty string."""
    if fraction == 0:
        return ""
    if 0 < fraction < 0.005:
        return "<1%"
    if 0.995 <= fraction < 1:
        return ">99%"
    return f"{fraction:.0%}"
