"""The routes that serve the web page's files."""

from fastapi import APIRouter

router = APIRouter(tags=["watching"])
