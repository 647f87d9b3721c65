CREATE TABLE effects (key text PRIMARY KEY, n bigint NOT NULL);
