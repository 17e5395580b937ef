"""The names of the subcommands, each of which is a module of this package."""

COMPLETION = "_CKPT_INSPECT_COMPLETE"  # the variable by which a shell asks, as Click names it
BY_JOB = {
    "Look inside": ("ls", "describe", "show", "stats"),
    "Learn why it won't load": ("verify", "salvage", "records"),
    "Compare": ("diff", "match"),
    "Move the weights": ("export", "convert", "merge"),
    "Follow a training run": ("history", "snapshots", "average"),
    "Read faster": ("tune",),
}
ALL = [name for names in BY_JOB.values() for name in names]
