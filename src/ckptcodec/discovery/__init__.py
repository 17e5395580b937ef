"""From a path to the files of one checkpoint, or to the reason why there is none."""
