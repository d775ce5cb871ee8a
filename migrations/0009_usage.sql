-- A past run now keeps all that it was seen to use, in the same JSON as `attempts.usage`.

ALTER TABLE footprints ADD COLUMN usage TEXT NOT NULL DEFAULT '';
UPDATE footprints SET usage = json_object('peak', peak);
