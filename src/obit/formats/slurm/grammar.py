"""sbatch's options, and the variables that stand for them."""

from collections.abc import Iterator, Mapping

from obit.formats.batch.options import Grammar, Option

# Even the options that mean nothing here are listed, to know which take a value and which
# prefixes are ambiguous.
GRAMMAR = Grammar(
    understood="""
        a,array= D,chdir= workdir= cpus-per-gpu= c,cpus-per-task= d,dependency= e,error= export=
        G,gpus= gpus-per-node= gpus-per-task= gres= H,hold i,input= J,job-name= mem= mem-per-cpu=
        mem-per-gpu= mincpus= nice? N,nodes= n,ntasks= ntasks-per-gpu= ntasks-per-node=
        tasks-per-node= open-mode= o,output= p,partition= priority= signal= t,time= tmp=
        b,begin= requeue no-requeue parsable Q,quiet W,wait wrap= h,help usage V,version test-only
        export-file= gpu-bind= gpus-per-socket= tres-per-task=
    """,
    passed_over="""
        A,account= acctg-freq= batch= bb= bbf= cluster-constraint= M,clusters= comment=
        C,constraint= container= container-id= contiguous S,core-spec= cores-per-socket= cpu-freq=
        deadline= delay-boot= m,distribution= x,exclude= exclusive? extra=
        B,extra-node-info= get-user-env? gid= gpu-freq= gres-flags=
        hint= ignore-pbs kill-on-invalid-dep= L,licenses= mail-type= mail-user= mcs-label=
        mem-bind= network= k,no-kill? F,nodefile= w,nodelist= ntasks-per-core= ntasks-per-socket=
        O,overcommit s,oversubscribe power= prefer= profile= propagate? q,qos= reboot
        reservation= segment= sockets-per-node= spread-job switches= thread-spec=
        threads-per-core= time-min= tres-bind= uid= use-min-nodes v,verbose
        wait-all-nodes= wckey=
    """,
)

OLD_NAMES = {"workdir": "chdir", "tasks-per-node": "ntasks-per-node"}

_VARIABLES = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
    **{
        "SBATCH_" + name.upper().replace("-", "_"): name
        for name in (
            *("account", "cpus-per-gpu", "error", "export", "gpus", "gpus-per-node"),
            *("gpus-per-task", "gres", "input", "job-name", "mem-per-cpu", "mem-per-gpu"),
            *("no-requeue", "open-mode", "output", "partition", "qos", "requeue", "signal", "wait"),
        )
    },
}


def from_environment(environ: Mapping[str, str]) -> Iterator[Option]:
    for variable, name in _VARIABLES.items():
        if value := environ.get(variable):
            yield Option(name=name, value=value, place="", written=f"{variable}={value}")
