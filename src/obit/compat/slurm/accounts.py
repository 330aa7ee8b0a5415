"""sacctmgr and sshare.

obit takes a job under any account and QOS, so it lists none: a client would take a list to rule
out its site's own.
"""

from obit.compat import Verbatim, options
from obit.compat.slurm.fields import CLUSTER, VERSION
from obit.compat.slurm.layout import Column, column, print_table
from obit.formats.batch.options import Grammar
from obit.model.errors import BadInput

_SHARED = "n,noheader p,parsable P,parsable2 V,version"
_SACCTMGR = Grammar(f"{_SHARED} s,associations", "i,immediate Q,quiet r,readonly v,verbose")
_SSHARE = Grammar(
    f"{_SHARED} o,format= e,helpformat l,long",
    "A,accounts= a,all M,clusters= m,partition u,users= U,Users v,verbose",
)

_LIMITS = "GrpJobs GrpTRES GrpSubmit GrpWall GrpTRESMins MaxJobs MaxTRES MaxSubmit MaxWall"
# What sacctmgr can list, and the usual fields of each.
_ENTITIES = {
    "accounts": "Account Descr Org",
    "associations": f"Cluster Account User Partition Share Priority {_LIMITS} QOS DefaultQOS",
    "clusters": f"Cluster ControlHost ControlPort RPC Share {_LIMITS} QOS DefaultQOS",
    "qos": f"Name Priority GraceTime Preempt PreemptMode Flags UsageThres UsageFactor {_LIMITS}",
    "reservations": "Cluster Name TRES TimeStart TimeEnd UnusedWall",
    "users": "User DefaultAccount Admin",
    "wckeys": "WCKey Cluster User",
}
_MORE_FIELDS = """
    AdminLevel Coordinators DefaultWCKey Description Fairshare GrpCPUMins GrpCPUs GrpJobsAccrue
    GrpMemory GrpNodes GrpSubmitJobs GrpTRESRunMins ID MaxCPUMins MaxCPUs MaxCPUsPerUser
    MaxJobsAccrue MaxJobsPA MaxJobsPerAccount MaxJobsPerUser MaxJobsPU MaxNodes MaxNodesPerUser
    MaxSubmitJobs MaxSubmitJobsPerAccount MaxSubmitJobsPerUser MaxSubmitPA MaxSubmitPU MaxTRESMins
    MaxTRESPA MaxTRESPerAccount MaxTRESPerJob MaxTRESPerNode MaxTRESPerUser MaxTRESPU
    MaxWallDurationPerJob MinTRES Organization ParentID ParentName QOSLevel
"""
_FIELDS = dict.fromkeys(" ".join([*_ENTITIES.values(), _MORE_FIELDS]).split(), 10)
_CHANGES = ("add", "archive", "clear", "create", "delete", "load", "modify", "remove", "update")

_SHARE_FIELDS = {
    "Account": -20,
    "Cluster": 10,
    "EffectvUsage": 13,
    "FairShare": 10,
    "GrpTRESMins": 30,
    "GrpTRESRaw": 30,
    "ID": 6,
    "LevelFS": 10,
    "NormShares": 11,
    "NormUsage": 11,
    "Partition": 12,
    "RawShares": 10,
    "RawUsage": 11,
    "TRESRunMins": 30,
    "User": 10,
}
_SHARES = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG_SHARES = (
    "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,"
    "GrpTRESMins,TRESRunMins"
)


def sacctmgr(words: list[str]) -> int:
    """sacctmgr [-n] [-p | -P] [-s] list|show ENTITY [format=FIELDS]

    Lists the one cluster, and no accounts, associations, QOS or users: a job may name any.
    """
    given, operands = options.parse(_SACCTMGR, words)
    verb, subject, *rest = [*operands, "", ""]
    verb = verb.lower()
    if "version" in given or verb == "version":
        print(VERSION)
        return 0
    if verb in _CHANGES:
        raise BadInput("obit keeps no accounts, so there are none to change")
    if not verb or not any(known.startswith(verb) for known in ("list", "show")):
        raise Verbatim(f"invalid keyword: {verb}; see sacctmgr --help")
    entity = next((e for e in _ENTITIES if subject and e.startswith(subject.lower())), None)
    if entity is None:
        raise Verbatim(f"No valid entity in list command; write one of {', '.join(_ENTITIES)}")
    pairs = [word.partition("=") for word in rest]
    asked = ",".join(value for key, _, value in pairs if key.lower() == "format")
    columns = _columns(asked or _ENTITIES[entity].replace(" ", ","), _FIELDS, "Unknown field '{}'")
    cluster = [CLUSTER * (name == "Cluster") for name, _ in columns]
    print_table(columns, [cluster] * (entity == "clusters"), given)
    return 0


def sshare(words: list[str]) -> int:
    """sshare [-n] [-p | -P] [-l] [-o FIELDS]

    Lists no shares, as there are no accounts. -e lists the fields.
    """
    given, _ = options.parse(_SSHARE, words)
    if "version" in given or "helpformat" in given:
        print(VERSION if "version" in given else "\n".join(_SHARE_FIELDS))
        return 0
    asked = ",".join(given.items_of("format")) or (_LONG_SHARES if "long" in given else _SHARES)
    print_table(_columns(asked, _SHARE_FIELDS, 'Invalid field requested: "{}"'), [], given)
    return 0


def _columns(fields: str, widths: dict[str, int], refusal: str) -> list[Column]:
    columns = []
    for field in filter(None, fields.split(",")):
        if not (found := column(field, widths)):
            raise Verbatim(refusal.format(field))
        columns.append(found)
    return columns
