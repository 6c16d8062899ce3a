"""Adds webhooks to the supervisor of `host.py`. It only keeps bookmarks: `HostApp` does the delivering."""

import json
import sqlite3
from collections.abc import Collection, Sequence

from pydantic import TypeAdapter

from durabridge import contract as c

from .host import Jobs, Work

SCHEMA = """
CREATE TABLE IF NOT EXISTS bookmarks (
    key TEXT, id TEXT, subscription TEXT, cursor INTEGER, due_at REAL DEFAULT 0, note TEXT DEFAULT '',
    PRIMARY KEY (key, id));
CREATE INDEX IF NOT EXISTS due ON bookmarks (due_at);
"""
SUBSCRIPTION = TypeAdapter(c.Subscription)


class JobsWithWebhooks(Jobs):
    def __init__(self, db: sqlite3.Connection, specs: Sequence[c.TaskSpec], work: Work) -> None:
        super().__init__(db, specs, work)
        db.executescript(SCHEMA)

    def begin(self, key: c.TaskKey, request: c.Admission) -> None:
        for subscription in request.subscriptions:
            self.put(c.Bookmark(key, subscription))
        super().begin(key, request)

    async def subscriptions(self, key: c.TaskKey) -> Sequence[c.Subscription]:
        rows = self.db.execute("SELECT subscription FROM bookmarks WHERE key = ? ORDER BY rowid", (key,))
        return [SUBSCRIPTION.validate_json(subscription) for (subscription,) in rows]

    async def subscribe(self, key: c.TaskKey, id: str, subscription: c.Subscription | None) -> None:
        with self.db:
            if subscription:
                self.put(c.Bookmark.joining(self.task(key), subscription))
            else:
                self.db.execute("DELETE FROM bookmarks WHERE key = ? AND id = ?", (key, id))

    async def due_bookmarks(self, now: float, without: Collection[str], limit: int) -> Sequence[c.Bookmark]:
        sql = """SELECT key, subscription, cursor, due_at, note FROM bookmarks
                 WHERE due_at <= ? AND EXISTS (SELECT 1 FROM events WHERE key = bookmarks.key AND id > cursor)
                 AND json_extract(subscription, '$.destination') NOT IN (SELECT value FROM json_each(?))
                 ORDER BY due_at LIMIT ?"""
        rows = self.db.execute(sql, (now, json.dumps([*without]), limit))
        return [c.Bookmark(key, SUBSCRIPTION.validate_json(subscription), *rest) for key, subscription, *rest in rows]

    async def move_bookmark(self, old: c.Bookmark, new: c.Bookmark) -> bool:
        sql = "UPDATE bookmarks SET cursor = ?, due_at = ?, note = ? WHERE key = ? AND id = ? AND note = ?"
        with self.db:
            moved = self.db.execute(sql, (new.cursor, new.due_at, new.note, old.key, old.subscription.id, old.note))
        return moved.rowcount == 1

    def put(self, bookmark: c.Bookmark) -> None:
        """One that is there already keeps its cursor."""
        sql = """INSERT INTO bookmarks (key, id, subscription, cursor) VALUES (?, ?, ?, ?)
                 ON CONFLICT (key, id) DO UPDATE SET subscription = excluded.subscription, due_at = 0, note = ''"""
        subscription = SUBSCRIPTION.dump_json(bookmark.subscription).decode()
        self.db.execute(sql, (bookmark.key, bookmark.subscription.id, subscription, bookmark.cursor))
