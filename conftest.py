# These forward to modules of `tensorglass`, whose examples are run there.
FORWARDERS = ("bench", "cli", "compare", "course", "explore", "samples", "show")
collect_ignore_glob = [f"toolkit/{name}*" for name in FORWARDERS]
