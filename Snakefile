# The workflow is workflow/Snakefile. With this file, Snakemake also finds it at the top of a
# checkout, together with the profile in profiles/default/.


# A plain relative path would fail here if this file is imported by `gitfile()`.
include: workflow.current_basedir.join("workflow/Snakefile")


offer_default_target(rules.all)  # `include` has taken it back
