# With `search: halving`, only the winner among a cell's candidates trains in full. The search is a
# checkpoint: what shows the cell waits for it, and then asks for the winner's results in its place.


checkpoint search:
    """Choose among a cell's candidates by short trainings on the prior split."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run_if_any(rules.prior.output.record),
        changed=changed("search"),
    output:
        record=update(f"{STUDY}/searches/{{search}}/search.json"),
    log:
        f"{STUDY}/searches/{{search}}/search.log",
    threads: THREADS
    params:
        function="search_by_halving",
        settings=settings_of("search"),
        how=how_to_run("search"),
    script:
        "../scripts/stage.py"
