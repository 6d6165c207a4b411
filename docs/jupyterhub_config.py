"""JupyterHub for a class, with Tensorglass in /opt/tensorglass. See jupyterhub.md."""

c = get_config()  # noqa: F821  (JupyterHub supplies it)

# Students sign in with their accounts on this machine, if they are in this Unix group.
c.LocalAuthenticator.allowed_groups = {"students"}

# Only this machine can connect. Put your HTTPS server in front.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"

# Each start adds the lessons that a student lacks. A changed notebook is never replaced.
start = 'tensorglass lessons ~/tensorglass-lessons; exec jupyterhub-singleuser "$@"'
c.Spawner.cmd = ["sh", "-c", start, "sh"]
c.Spawner.default_url = "/lab/tree/tensorglass-lessons/00_tour.ipynb"

# One thread for each student, and not one for each core.
c.Spawner.environment = {
    "PATH": "/opt/tensorglass/bin:/usr/bin:/bin",
    "NUMBA_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}

# A whole class starts in the same minute.
c.Spawner.http_timeout = 300

# Each open lesson holds memory. End one that has been left for an hour; its file is kept.
c.Spawner.args.append("--MappingKernelManager.cull_idle_timeout=3600")

# Over TCP, any student could listen to another's outputs. A socket file is its owner's alone.
c.Spawner.args.append("--KernelManager.transport=ipc")
