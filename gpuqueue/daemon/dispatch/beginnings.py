"""Recording that a job has been chosen, and making ready all that its attempt is given."""

import time
from dataclasses import asdict, replace
from string import Template
from typing import Any

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.running import Running
from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.extras import Service
from gpuqueue.model.job import Grant, Job, Launch
from gpuqueue.runners.container import contain
from gpuqueue.runners.environment import attempt_environment, port_variables, take_port
from gpuqueue.runners.tree import new_tag
from gpuqueue.scheduling.snapshot import Snapshot, Tenant
from gpuqueue.store import attempts, batches, gates
from gpuqueue.store.database import Connection


async def record_start(
    machine: Machine, db: Connection, job: Job, tenant: Tenant, snapshot: Snapshot, ports: set[int]
) -> tuple[Running, Launch]:
    """`ports` are those that are taken, and gains the job's."""
    share, reading, config, request = tenant.share, machine.monitor.reading, machine.config, job.request
    cards = [card for card in snapshot.cards if card.gpu.uuid in tenant.gpus]
    charge = min((card.charge(share) for card in cards), default=None)
    estimate = None if share.whole else await machine.estimate(db, job)
    service, alarm = job.extras.service, job.extras.alarm
    last = job.attempt.grant if service and job.attempt else None  # its clients may still know those ports
    named = {
        name: take_port(ports, last.ports.get(name) if last else None)
        for name in (service.ports if service else ())
    }
    grant = Grant(
        tenant.gpus,
        share,
        replace(request.resources, gpu_mem=charge or 0),
        tenant.cores,
        take_port(ports, last.port if last else None),
        estimate,
        named,
    )
    attempt = await attempts.begin(db, job, grant, machine.runner.boot_id, new_tag(), time.time())
    launch = await batches.launch_of(db, job)
    # Only a size that the user gave is a limit. The queue's own guess is not.
    is_limit = request.gpu_mem and share == request.declared_share and not share.whole
    env = job_environment(
        attempt_environment(launch.env, job, attempt) | await _services_ports(machine, db, job),
        [card.gpu for card in cards],
        shared=request.shares,
        cores_percent=request.gpu_cores,
        memory_limit=charge if is_limit else None,
        mps=bool(reading and reading.mps),
    )
    quotas = snapshot.standing(job.uid).quotas
    near = {core for card in snapshot.cards if card.gpu.numa_node == request.numa for core in card.gpu.cores}
    inherited = launch.env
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
        affinity=() if request.numa is None else tuple(near.intersection(snapshot.cores)),
        log_copy=job.extras.log_copy and Template(job.extras.log_copy).safe_substitute(env),
        service=_with_ports(service, grant) if service else None,
        alarm=asdict(alarm) if alarm else None,
    )
    if request.image:
        given = {name for name in env if env[name] != inherited.get(name)} | await batches.given_variables(
            db, job
        )
        launch = contain(launch, request.image, [card.gpu for card in cards], given)
    return Running(job, attempt, await machine.learning.seconds(db, job)), launch


async def _services_ports(machine: Machine, db: Connection, job: Job) -> dict[str, str]:
    replicas: dict[str, list[Grant]] = {}
    for need in await gates.services(db, job.gate) if job.gate else ():
        running = (machine.running[number] for number in need.span if number in machine.running)
        replicas.setdefault(need.name, []).extend(run.attempt.grant for run in running)
    return {
        k: v for name, grants in replicas.items() if name for k, v in port_variables(name, grants).items()
    }


def _with_ports(service: Service, grant: Grant) -> dict[str, Any]:
    plain = asdict(service)
    for probe in filter(None, (plain["ready"], plain["live"])):
        probe["port"] = grant.ports.get(probe["port"], probe["port"]) or grant.port
    return plain
