"""The peers: neural and keypoint matchers that edgerecog is compared with. The product needs none of them."""
