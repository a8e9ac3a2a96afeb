STAMP = f"{STUDY}/.stamps/{{source}}.downloaded"


rule download:
    """Fetch a named data set. On a cluster this runs on the login node."""
    output:
        touch(STAMP),
    log:
        f"{STUDY}/logs/download-{{source}}.log",
    localrule: True
    params:
        downloads=lambda wildcards: SETTINGS.downloads,
    script:
        "../scripts/download.py"


def download_stamp(wildcards):
    """The output of the rule `download`, or nothing for a user's own images."""
    data = find_task("data", wildcards).run.data.settings
    return [] if data.path else ancient(STAMP.format(source=data.name))


rule data:
    """Decode the images once, and cut the three splits."""
    input:
        download=download_stamp,
        changed=changed("data"),
    output:
        record=f"{DATA}/dataset.json",
        images=f"{DATA}/images.npy",
        labels=f"{DATA}/labels.npy",
    log:
        f"{DATA}/data.log",
    threads: THREADS
    params:
        function="prepare_data",
        settings=settings_of("data"),
        how=how_to_run("data"),
    script:
        "../scripts/stage.py"
