"""The routes behind the views of the whole machine: history, timeline and forecast."""

from fastapi import APIRouter

router = APIRouter(tags=["watching"])
