"""Pages and figures for looking at results."""
