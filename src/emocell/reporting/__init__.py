"""The HTML report behind `emocell.report`."""
