"""Measuring a rig: from matching points, clicked or in a file, or from the images alone."""
