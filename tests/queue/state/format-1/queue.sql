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
INSERT INTO "earlier_attempts" VALUES(2,-1,1,'{"id":"2","name":"retried","state":"failed","reason":"exited","attempt":1,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:09:48Z","started_at":"2026-12-25T06:09:48Z","ended_at":"2026-12-25T06:09:48Z","reasons":[{"kind":"exited","source":"job","at":0.0027,"message":"exited with code 3","signal":null}],"exit":{"code":3},"escalated":false,"usage":{"wall":0.0033,"cpu":0.001,"peak_memory":9437184},"command":["sh","-c","exit 3"],"grace":30.0,"limits":{},"ended_by":"sh","steps":[{"name":"sh","state":"failed","failures":1,"runs":[{"pid":25107,"started":0.0012,"exit":{"code":3},"ended":0.0028,"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178988.8113084,"enforcement":"proc"},{"at":0.0012,"event":"run","step":"sh","pid":25107},{"at":0.0027,"event":"reason","kind":"exited","message":"exited with code 3"},{"at":0.0028,"event":"exit","step":"sh","pid":25107,"exit":{"code":3},"stopped":false,"failures":1,"next":"failed"},{"at":0.0033,"event":"end","time":1798178988.8146415,"usage":{"wall":0.0033,"cpu":0.001,"peak_memory":9437184}}],"earlier_attempts":[]}');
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
INSERT INTO "jobs" VALUES(1,'947c928ef828dff5f969d277e7add0f6',1,1.79817898873802685735e+09,0,NULL,'[]','{"succeeded":1}',1.79817898882177329067e+09,'{"steps":[{"name":"sh","argv":["sh","-c","true"]}],"name":"good","queue":"default","array":null}');
INSERT INTO "jobs" VALUES(2,'52c9738ebe6b990c7a074428b4797a9b',1,1.79817898874430346484e+09,0,NULL,'[]','{"failed":1}',1.7981789888266074657e+09,'{"steps":[{"name":"sh","argv":["sh","-c","exit 3"]}],"name":"retried","retries":1,"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(3,'e24c3b798f4e850e6635db9c7f0ffe73',1,1.79817898875313067433e+09,0,NULL,'[]','{"stopped":1}',1.79817898893090629582e+09,'{"steps":[{"name":"sh","argv":["sh","-c","sleep 9"]}],"name":"late","time":0.1,"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(4,'80c918a6fcc6203c7919925b83d21ee4',1,1.79817898893461227413e+09,1,NULL,'[]','{"held":2}',NULL,'{"steps":[{"name":"sh","argv":["sh","-c","echo \"$WORD $1\"","sh","\u00000:item\u0000"]}],"name":"held","hold":true,"array":null,"queue":"default"}');
INSERT INTO "jobs" VALUES(5,'bb51a21ad6020bae70313cd745dbc915',1,1.79817898893716430659e+09,0,NULL,'[{"id":"4"}]','{"queued":1}',NULL,'{"steps":[{"name":"sh","argv":["sh","-c","true"]}],"name":"dependent","after":[{"id":"4"}],"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(6,'1484d735ade67c417764ff0132e99676',1,1.79817898893926739686e+09,0,NULL,'[]','{"stopped":1}',1.79817898894218945499e+09,'{"steps":[{"name":"sh","argv":["sh","-c","true"]}],"name":"cancelled","hold":true,"queue":"default","array":null}');
INSERT INTO "jobs" VALUES(7,'348a4caaa66cd1bddb96f81a03a03fab',1,1.79817898894695115093e+09,0,NULL,'[]','{"running":1}',NULL,'{"steps":[{"name":"sh","argv":["sh","-c","exec sleep 20"]}],"name":"running","queue":"default","array":null}');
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
INSERT INTO "tasks" VALUES(1,-1,'succeeded','exited',1,0,NULL,1.79817898874099755287e+09,NULL,NULL,NULL,NULL,'{"id":"1","name":"good","state":"succeeded","reason":"exited","attempt":1,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:09:48Z","started_at":"2026-12-25T06:09:48Z","ended_at":"2026-12-25T06:09:48Z","reasons":[{"kind":"exited","source":"job","at":0.0026,"message":"exited with code 0","signal":null}],"exit":{"code":0},"escalated":false,"usage":{"wall":0.0033,"cpu":0.001,"peak_memory":9289728},"command":["sh","-c","true"],"grace":30.0,"limits":{},"ended_by":"sh","steps":[{"name":"sh","state":"succeeded","failures":0,"runs":[{"pid":25108,"started":0.0014,"exit":{"code":0},"ended":0.0026,"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178988.816382,"enforcement":"proc"},{"at":0.0014,"event":"run","step":"sh","pid":25108},{"at":0.0026,"event":"exit","step":"sh","pid":25108,"exit":{"code":0},"stopped":false,"failures":0,"next":"succeeded"},{"at":0.0026,"event":"reason","kind":"exited","message":"exited with code 0"},{"at":0.0033,"event":"end","time":1798178988.819644,"usage":{"wall":0.0033,"cpu":0.001,"peak_memory":9289728}}],"earlier_attempts":[]}');
INSERT INTO "tasks" VALUES(2,-1,'failed','exited',2,1,NULL,1.79817898881597423551e+09,NULL,NULL,NULL,NULL,'{"id":"2","name":"retried","state":"failed","reason":"exited","attempt":2,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:09:48Z","started_at":"2026-12-25T06:09:48Z","ended_at":"2026-12-25T06:09:48Z","reasons":[{"kind":"exited","source":"job","at":0.0031,"message":"exited with code 3","signal":null}],"exit":{"code":3},"escalated":false,"usage":{"wall":0.005,"cpu":0.001,"peak_memory":9764864},"command":["sh","-c","exit 3"],"grace":30.0,"limits":{},"ended_by":"sh","steps":[{"name":"sh","state":"failed","failures":1,"runs":[{"pid":25109,"started":0.003,"exit":{"code":3},"ended":0.0032,"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178988.8207445,"enforcement":"proc"},{"at":0.003,"event":"run","step":"sh","pid":25109},{"at":0.0031,"event":"reason","kind":"exited","message":"exited with code 3"},{"at":0.0032,"event":"exit","step":"sh","pid":25109,"exit":{"code":3},"stopped":false,"failures":1,"next":"failed"},{"at":0.005,"event":"end","time":1798178988.825769,"usage":{"wall":0.005,"cpu":0.001,"peak_memory":9764864}}],"earlier_attempts":[]}');
INSERT INTO "tasks" VALUES(3,-1,'stopped','wall-time-limit',1,0,NULL,1798178988.82191,NULL,NULL,NULL,NULL,'{"id":"3","name":"late","state":"stopped","reason":"wall-time-limit","attempt":1,"host":"node1","enforcement":"proc","submitted_at":"2026-12-25T06:09:48Z","started_at":"2026-12-25T06:09:48Z","ended_at":"2026-12-25T06:09:48Z","reasons":[{"kind":"wall-time-limit","source":"supervisor","at":0.1006,"message":"reached its time limit of 0.1 s","signal":null},{"kind":"signalled","source":"job","at":0.1039,"message":"killed by SIGTERM","signal":null}],"exit":{"signal":"SIGTERM","core":false},"escalated":false,"usage":{"wall":0.1048,"cpu":0.002,"peak_memory":9617408},"command":["sh","-c","sleep 9"],"grace":30.0,"limits":{"time":0.1},"ended_by":"sh","steps":[{"name":"sh","state":"stopped","failures":0,"runs":[{"pid":25110,"started":0.0032,"exit":{"signal":"SIGTERM","core":false},"ended":0.1039,"stopped":true,"error":null}],"final":false}],"ranks":[],"leftovers":[],"timeline":[{"at":0.0,"event":"start","time":1798178988.8251088,"enforcement":"proc"},{"at":0.0032,"event":"run","step":"sh","pid":25110},{"at":0.1006,"event":"reason","kind":"wall-time-limit","message":"reached its time limit of 0.1 s"},{"at":0.1016,"event":"stop","grace":30.0,"signal":"SIGTERM"},{"at":0.1036,"event":"signal","step":"sh","pid":25110,"command":"sh","signal":"SIGTERM"},{"at":0.1036,"event":"signal","step":"sh","pid":25111,"command":"sleep","signal":"SIGTERM"},{"at":0.1039,"event":"exit","step":"sh","pid":25110,"exit":{"signal":"SIGTERM","core":false},"stopped":true,"failures":0,"next":"stopped"},{"at":0.1039,"event":"reason","kind":"signalled","message":"killed by SIGTERM"},{"at":0.1048,"event":"end","time":1798178988.929904,"usage":{"wall":0.1048,"cpu":0.002,"peak_memory":9617408}}],"earlier_attempts":[]}');
INSERT INTO "tasks" VALUES(4,1,'held',NULL,1,0,NULL,NULL,NULL,NULL,'"one"',NULL,NULL);
INSERT INTO "tasks" VALUES(4,2,'held',NULL,1,0,NULL,NULL,NULL,NULL,'"two"',NULL,NULL);
INSERT INTO "tasks" VALUES(5,-1,'queued',NULL,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(6,-1,'stopped','stop-requested',1,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"id":"","name":"","state":"stopped","reason":"stop-requested","reasons":[{"kind":"stop-requested","source":"supervisor","at":null,"message":"asked for by pid 25098 (python)"}],"ended_at":"2026-12-25T06:09:48Z"}');
INSERT INTO "tasks" VALUES(7,-1,'running',NULL,1,0,NULL,1.79817898894839286799e+09,NULL,NULL,NULL,NULL,NULL);
CREATE INDEX jobs_by_token ON jobs (token);
CREATE INDEX jobs_by_context ON jobs (context);
CREATE INDEX unfinished_jobs ON jobs (number) WHERE ended IS NULL;
CREATE INDEX tasks_by_state ON tasks (state, job, idx);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',7);
COMMIT;
