"""The frame loop that connects a source, a tracker and sinks."""
