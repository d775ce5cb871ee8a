"""The route that Prometheus scrapes."""

from fastapi import APIRouter

router = APIRouter(tags=["watching"])
