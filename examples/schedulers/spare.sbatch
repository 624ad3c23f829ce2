#!/bin/bash
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@300

report=report.$SLURM_JOB_ID
rm -f "$report.0.json"
srun --no-kill --kill-on-bad-exit=0 --wait=0 \
    muster run --spare-nodes 1 --stopped-status 75 --report "$report.\${node_rank}.json" train.py &

# srun waits for a lost node, and takes its status for the job's. So go by node 0's report.
while [[ -n $(jobs -r) && ! -e $report.0.json ]]; do sleep 1; done
timeout 10 tail --pid=$! -f /dev/null # lets the last lines of output through
python3 -c 'import json, sys; sys.exit(json.load(sys.stdin)["status"])' <"$report.0.json"
status=$?
if ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
