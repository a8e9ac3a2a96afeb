rule download:
    """Fetch a named data set. On a cluster this runs on the login node."""
    output:
        touch(f"{STUDY}/.stamps/{{name}}.downloaded"),
    log:
        f"{STUDY}/logs/download-{{name}}.log",
    localrule: True
    params:
        downloads=SETTINGS.downloads,
    shell:
        "{PYTHON:q} pacssl.stages.download {wildcards.name:q} {params.downloads:q} {log:q}"


rule data:
    """Decode the images once, and cut the three splits."""
    input:
        inputs("data", needs=[]),
        download,
    output:
        f"{DATA}/dataset.json",
        f"{DATA}/images.npy",
        f"{DATA}/labels.npy",
    log:
        f"{DATA}/data.log",
    threads: THREADS
    params:
        job=job("data"),
    run:
        start(params.job, log, threads, resources)
