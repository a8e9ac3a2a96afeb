"""Turn a run's statistics into certificates and published bounds."""

from pacssl.bounds.assessment import certify_run, published_bounds
from pacssl.settings.stages import CertificateSettings
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    measurement, settings = (
        job.inputs["measure"],
        CertificateSettings(**job.settings["certificate"]),
    )
    provenance = job.provenance | {
        "run": job.output.parent.name,
        "weights": measurement["weights"],
        "measurement": measurement["provenance"]["settings"],
    }
    quantities = published_bounds(measurement, job.inputs.get("sigma"), settings.delta)
    for certificate in certify_run(measurement, settings, job.settings["candidates"], provenance):
        certificate.save(job.output.parent / "certificates" / f"{certificate.quantity}.json")
        quantities[certificate.quantity] = certificate.bound
    job.finish({"quantities": quantities})


if __name__ == "__main__":
    run_job(main)
