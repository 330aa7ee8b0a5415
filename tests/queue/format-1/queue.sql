PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE contexts (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data TEXT NOT NULL);
INSERT INTO "contexts" VALUES(1,X'A0BCE9446DBF5F9B53341605758DCFC18E605BF2E993F208AD9B9A99389C8FB1','{"folder":"/","environ":{"PATH":"/usr/bin:/bin","WORD":"caf\udce9"},"umask":18}');
CREATE TABLE earlier_attempts (
        job INTEGER NOT NULL,
        idx INTEGER NOT NULL,
        attempt INTEGER NOT NULL,
        report TEXT NOT NULL,
        PRIMARY KEY (job, idx, attempt)
    );
INSERT INTO "earlier_attempts" VALUES(2,-1,1,'{"id":"2","name":"retried","state":"failed","reason":"exited","attempt":1,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:06:41Z","started_at":"2026-12-25T06:06:41Z","ended_at":"2026-12-25T06:06:41Z","reasons":[{"kind":"exited","source":"job","at":0.0017,"message":"exited with code 3","signal":null}],"exit":{"code":3},"escalated":false,"usage":{"wall":0.0021,"cpu":0.001,"peak_memory":9510912},"command":["sh","-c","exit 3"],"grace":30.0,"limits":{},"ended_by":"sh","steps":[{"name":"sh","state":"failed","failures":1,"runs":[{"pid":24209,"started":0.001,"exit":{"code":3},"ended":0.0018,"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178801.792168,"enforcement":"proc"},{"at":0.001,"event":"run","step":"sh","pid":24209},{"at":0.0017,"event":"reason","kind":"exited","message":"exited with code 3"},{"at":0.0018,"event":"exit","step":"sh","pid":24209,"exit":{"code":3},"stopped":false,"failures":1,"next":"failed"},{"at":0.0021,"event":"end","time":1798178801.7942328,"usage":{"wall":0.0021,"cpu":0.001,"peak_memory":9510912}}],"earlier_attempts":[]}');
CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        token TEXT NOT NULL,
        context INTEGER NOT NULL,
        submitted REAL NOT NULL,
        is_array INTEGER NOT NULL,
        at_once INTEGER,
        waits_for TEXT NOT NULL,
        counts TEXT NOT NULL,
        ended REAL,
        spec TEXT NOT NULL
    );
INSERT INTO "jobs" VALUES(1,'3c81fb84529eca5ebb4fa234f451bff2',1,1.79817880174886274334e+09,0,NULL,'[]','{"succeeded":1}',1.79817880179711127273e+09,'{"steps":[{"name":"sh","argv":["sh","-c","true"]}],"name":"good","queue":"default","array":null}');
INSERT INTO "jobs" VALUES(2,'473ac281736f4a30173eeaf924875fab',1,1.79817880175287294385e+09,0,NULL,'[]','{"failed":1}',1.79817880179930925368e+09,'{"steps":[{"name":"sh","argv":["sh","-c","exit 3"]}],"name":"retried","retries":1,"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(3,'2f1dd5932467bbd2e0ffea03d80e08f0',1,1.79817880175506877903e+09,0,NULL,'[]','{"lost":1}',1.79817880210976600643e+09,'{"steps":[{"name":"sh","argv":["sh","-c","sleep 9"]}],"name":"late","time":0.1,"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(4,'06398f10909f43847d0a03143b04f483',1,1.79817880211216354372e+09,1,NULL,'[]','{"held":2}',NULL,'{"steps":[{"name":"sh","argv":["sh","-c","echo \"$WORD $1\"","sh","\u00000:item\u0000"]}],"name":"held","hold":true,"array":null,"queue":"default"}');
INSERT INTO "jobs" VALUES(5,'2ca082d56183ac243ce82a2b5777d88c',1,1.79817880211343932147e+09,0,NULL,'[{"id":"4"}]','{"queued":1}',NULL,'{"steps":[{"name":"sh","argv":["sh","-c","true"]}],"name":"dependent","after":[{"id":"4"}],"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(6,'6cf77bc0efe4115be32b61e5297a8288',1,1.79817880211446666722e+09,0,NULL,'[]','{"stopped":1}',1.79817880211589050287e+09,'{"steps":[{"name":"sh","argv":["sh","-c","true"]}],"name":"cancelled","hold":true,"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(7,'6bdb8e8f51eef15824edc9bc6f3d2c0c',1,1.79817880211821794506e+09,0,NULL,'[]','{"running":1}',NULL,'{"steps":[{"name":"sh","argv":["sh","-c","exec sleep 20"]}],"name":"running","queue":"default","array":null}');
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "meta" VALUES('boot','"an-earlier-boot"');
INSERT INTO "meta" VALUES('defaults','{"slow":{"grace":7}}');
INSERT INTO "meta" VALUES('offered','[]');
CREATE TABLE tasks (
        job INTEGER NOT NULL,
        idx INTEGER NOT NULL,
        state TEXT NOT NULL,
        reason TEXT,
        attempt INTEGER NOT NULL,
        retries_used INTEGER NOT NULL,
        not_before REAL,
        started REAL,
        gpus TEXT,
        stop TEXT,
        item TEXT,
        spec TEXT,
        report TEXT,
        PRIMARY KEY (job, idx)
    );
INSERT INTO "tasks" VALUES(1,-1,'succeeded','exited',1,0,NULL,1.79817880175073695181e+09,NULL,NULL,NULL,NULL,'{"id":"1","name":"good","state":"succeeded","reason":"exited","attempt":1,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:06:41Z","started_at":"2026-12-25T06:06:41Z","ended_at":"2026-12-25T06:06:41Z","reasons":[{"kind":"exited","source":"job","at":0.002,"message":"exited with code 0","signal":null}],"exit":{"code":0},"escalated":false,"usage":{"wall":0.0024,"cpu":0.001,"peak_memory":9363456},"command":["sh","-c","true"],"grace":30.0,"limits":{},"ended_by":"sh","steps":[{"name":"sh","state":"succeeded","failures":0,"runs":[{"pid":24208,"started":0.0011,"exit":{"code":0},"ended":0.002,"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178801.7918828,"enforcement":"proc"},{"at":0.0011,"event":"run","step":"sh","pid":24208},{"at":0.002,"event":"exit","step":"sh","pid":24208,"exit":{"code":0},"stopped":false,"failures":0,"next":"succeeded"},{"at":0.002,"event":"reason","kind":"exited","message":"exited with code 0"},{"at":0.0024,"event":"end","time":1798178801.794315,"usage":{"wall":0.0024,"cpu":0.001,"peak_memory":9363456}}],"earlier_attempts":[]}');
INSERT INTO "tasks" VALUES(2,-1,'failed','exited',2,1,NULL,1.79817880179526305194e+09,NULL,NULL,NULL,NULL,'{"id":"2","name":"retried","state":"failed","reason":"exited","attempt":2,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:06:41Z","started_at":"2026-12-25T06:06:41Z","ended_at":"2026-12-25T06:06:41Z","reasons":[{"kind":"exited","source":"job","at":0.0012,"message":"exited with code 3","signal":null}],"exit":{"code":3},"escalated":false,"usage":{"wall":0.0014,"cpu":0.001,"peak_memory":9809920},"command":["sh","-c","exit 3"],"grace":30.0,"limits":{},"ended_by":"sh","steps":[{"name":"sh","state":"failed","failures":1,"runs":[{"pid":24210,"started":0.0005,"exit":{"code":3},"ended":0.0012,"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178801.7969165,"enforcement":"proc"},{"at":0.0005,"event":"run","step":"sh","pid":24210},{"at":0.0012,"event":"exit","step":"sh","pid":24210,"exit":{"code":3},"stopped":false,"failures":1,"next":"failed"},{"at":0.0012,"event":"reason","kind":"exited","message":"exited with code 3"},{"at":0.0014,"event":"end","time":1798178801.7983193,"usage":{"wall":0.0014,"cpu":0.001,"peak_memory":9809920}}],"earlier_attempts":[]}');
INSERT INTO "tasks" VALUES(3,-1,'lost','supervisor-lost',1,0,NULL,1.79817880179722476008e+09,NULL,NULL,NULL,NULL,'{"id":"3","name":"late","state":"lost","reason":"supervisor-lost","attempt":1,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:06:41Z","started_at":"2026-12-25T06:06:41Z","ended_at":"2026-12-25T06:06:42Z","reasons":[{"kind":"supervisor-lost","source":"supervisor","at":0.1055,"message":"its keeper died","signal":null}],"exit":{},"escalated":false,"usage":{"wall":0.3087},"command":["sh","-c","sleep 9"],"grace":30.0,"limits":{"time":0.1},"ended_by":null,"steps":[{"name":"sh","state":"lost","failures":0,"runs":[{"pid":24211,"started":0.0013}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178801.7985122,"enforcement":"proc"},{"at":0.0013,"event":"run","step":"sh","pid":24211},{"at":0.1055,"event":"reason","kind":"supervisor-lost","message":"its keeper died"},{"at":0.1302,"event":"signal","step":"sh","pid":24211,"command":"sh","signal":"SIGTERM"},{"at":0.1302,"event":"signal","step":"sh","pid":24212,"command":"sleep","signal":"SIGTERM"},{"at":0.3087,"event":"end","time":1798178802.1071944,"usage":{"wall":0.3087}}],"earlier_attempts":[]}');
INSERT INTO "tasks" VALUES(4,1,'held',NULL,1,0,NULL,NULL,NULL,NULL,'"one"',NULL,NULL);
INSERT INTO "tasks" VALUES(4,2,'held',NULL,1,0,NULL,NULL,NULL,NULL,'"two"',NULL,NULL);
INSERT INTO "tasks" VALUES(5,-1,'queued',NULL,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(6,-1,'stopped','stop-requested',1,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"id":"","name":"","state":"stopped","reason":"stop-requested","reasons":[{"kind":"stop-requested","source":"supervisor","at":null,"message":"asked for by pid 24202 (python)"}],"ended_at":"2026-12-25T06:06:42Z"}');
INSERT INTO "tasks" VALUES(7,-1,'running',NULL,1,0,NULL,1.798178802118833065e+09,NULL,NULL,NULL,NULL,NULL);
CREATE INDEX jobs_by_token ON jobs (token);
CREATE INDEX jobs_by_context ON jobs (context);
CREATE INDEX unfinished_jobs ON jobs (number) WHERE ended IS NULL;
CREATE INDEX tasks_by_state ON tasks (state, job, idx);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',7);
COMMIT;
