#!/usr/bin/env bash
# usage: sudo benchmarks/slurm.sh FOLDER [flags of `a3c-ps slurm`]
# Runs a job on a real one-node Slurm (Debian: slurm-wlm, munge), in namespaces that end with it.
# The job is requeued once by hand, once by its time limit, and then stopped.
set -euo pipefail
if [[ $$ != 1 ]]; then
  exec unshare --net --uts --pid --mount-proc --kill-child bash "$0" "$@"
fi
mkdir "$1"
cd "$1"
shift
ip link set lo up
# Slurm resolves names only on a host that has an address beside loopback's.
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
hostname localhost

mungekey --create --keyfile="$PWD/munge.key"
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \
  --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost CPUs=8 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES
END
slurmctld
slurmd

wait_for() {
  for _ in {1..120}; do
    if eval "$1"; then return; fi
    # Slurm holds a requeued job back for two minutes, as it cannot start in the same second.
    if [[ $(squeue --noheader --format=%r) == BeginTime ]]; then
      sleep 3
      scontrol update jobid=1 starttime=now
    fi
    sleep 1
  done
  echo "Timed out: $1" >&2
  exit 1
}
loads() { grep -c '"event": "load"' run/events.jsonl 2>/dev/null || true; }
trains() {
  wait_for "[[ \$(loads) -ge $1 ]] && a3c-ps status --logdir=run | grep -q 'workers 2'"
  sleep 5
}

a3c-ps slurm --env=CartPole-v1 --workers=2 --max_steps=0 --checkpoint_every=0 --eval_every=0 \
  --logdir=run --reset --time_limit=30 "$@" | sbatch
trains 1
scontrol requeue 1
trains 2
scontrol update jobid=1 timelimit=2
wait_for 'scontrol show job 1 | grep -q Restarts=2'
scontrol update jobid=1 timelimit=30
trains 3
a3c-ps stop --logdir=run
wait_for '[[ -z $(squeue --noheader) ]]'
cat slurm-1.out run/events.jsonl
scontrol show job 1 | grep -E 'JobState|Restarts'
