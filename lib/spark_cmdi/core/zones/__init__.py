"""A polygon for each cluster, without ever holding all the sites in one place.

1. `outline` thins each block's sites to a few posts, most of them along the borders between clusters.
2. `join_zones` triangulates all the posts, together with empty posts in the gaps around them.
3. A zone's border runs through the triangles whose corners belong to different clusters. A triangle holds one piece of
   border, which both of its sides share, so zones are valid and cannot overlap.
"""

from spark_cmdi.core.zones.polygons import join_zones
from spark_cmdi.core.zones.posts import outline

# One task joins a run's zones. At this many it takes a few GB, and with a few posts to a zone they are only rough.
MOST_ZONES = 500_000

__all__ = ["MOST_ZONES", "join_zones", "outline"]
