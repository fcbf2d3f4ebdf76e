#version 330

uniform sampler2D material_texture;
uniform float instance_id;
uniform vec4 reference_plane;

in vec3 position;
in vec2 coordinates;

// The instance id, and the distance from reference_plane.
out vec2 geometry;

void main() {
    if (texture(material_texture, coordinates).a < 0.4) discard;
    geometry = vec2(instance_id, dot(reference_plane, vec4(position, 1)));
}
