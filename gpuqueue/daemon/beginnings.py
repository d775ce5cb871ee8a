"""Recording that a job has been chosen, and making ready all that its attempt is given."""

import time
from dataclasses import replace

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.running import Running
from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.job import Grant, Job, Launch
from gpuqueue.runners.environment import attempt_environment
from gpuqueue.runners.tree import new_tag
from gpuqueue.scheduling.snapshot import Snapshot, Tenant
from gpuqueue.store import attempts, batches
from gpuqueue.store.database import Connection


async def record_start(
    machine: Machine, db: Connection, job: Job, tenant: Tenant, snapshot: Snapshot, port: int
) -> tuple[Running, Launch]:
    share, reading, config, request = tenant.share, machine.monitor.reading, machine.config, job.request
    cards = [card for card in snapshot.cards if card.gpu.uuid in tenant.gpus]
    charge = min((card.charge(share) for card in cards), default=None)
    estimate = None if share.whole else await machine.estimate(db, job)
    grant = Grant(tenant.gpus, share, charge, tenant.cores, port, estimate)
    attempt = await attempts.begin(db, job, grant, machine.runner.boot_id, new_tag(), time.time())
    launch = await batches.launch_of(db, job)
    # Only a size that the user gave is a limit. The queue's own guess is not.
    is_limit = request.gpu_mem and share == request.declared_share and not share.whole
    env = job_environment(
        attempt_environment(launch.env, job, attempt),
        [card.gpu for card in cards],
        shared=request.shares,
        cores_percent=request.gpu_cores,
        memory_limit=charge if is_limit else None,
        mps=bool(reading and reading.mps),
    )
    quotas = snapshot.standing(job.uid).quotas
    launch = replace(
        launch,
        env=env,
        tag=attempt.tag,
        cores=grant.cores,
        # Leaving an option out is no way round a quota.
        mem=request.mem or min((quota.mem for quota in quotas if quota.mem), default=None),
        time=request.time or min((quota.time for quota in quotas if quota.time), default=None),
        grace=config.grace,
        preempt_grace=config.preempt_grace if request.preemptible else 0,
        log_cap=config.log_cap,
    )
    return Running(job, attempt, await machine.learning.seconds(db, job)), launch
