"""Running a network on frames: preprocessing, templates and postprocessing."""
