rule download:
    """Fetch a named data set. On a cluster this runs on the login node."""
    output:
        touch(f"{STUDY}/.stamps/{{name}}.downloaded"),
    log:
        f"{STUDY}/logs/download-{{name}}.log",
    localrule: True
    params:
        downloads=lambda wildcards: SETTINGS.downloads,
    script:
        "../scripts/download.py"


def downloaded(wildcards):
    data = task("data", wildcards).run.data.settings
    return [] if data.path else ancient(f"{STUDY}/.stamps/{data.name}.downloaded")


rule data:
    """Decode the images once, and cut the three splits."""
    input:
        downloaded=downloaded,
        changed=changed("data"),
    output:
        record=f"{DATA}/dataset.json",
        images=f"{DATA}/images.npy",
        labels=f"{DATA}/labels.npy",
    log:
        f"{DATA}/data.log",
    threads: THREADS
    params:
        settings=settings_of("data"),
        options=options("data"),
    script:
        "../scripts/data.py"
