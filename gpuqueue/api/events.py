"""The route that streams what happens to jobs."""

from fastapi import APIRouter

router = APIRouter(tags=["watching"])
